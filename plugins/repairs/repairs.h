/* Makes a correct program behave as it does natively, where QEMU would not. Each repair looks for
 * its fault first, or is harmless where QEMU is right. */
#pragma once

/* Before QEMU loads the program. */
void install_repairs(void);

void repair_page_table(void);

void repair_leak_check(void);
/* Between two blocks: waits while LeakSanitizer wants this thread stopped. */
void rest_for_leak_check(void);

/* Takes note of "groups=+4+27". */
void groups_option(const char *option);
void repair_groups(void);
