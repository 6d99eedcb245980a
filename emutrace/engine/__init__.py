"""From block ids back to call stacks and counts: a C engine and its typed face."""
