/* Makes a correct program behave as it does natively, where QEMU would not. Each repair looks for
 * its fault first, or is harmless where QEMU is right. */
#pragma once

/* Before QEMU loads the program. */
void install_repairs(void);

void repair_page_table(void);
