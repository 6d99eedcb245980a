"""From block ids back to call stacks: the stack machine in stacks/, and its observers/."""
