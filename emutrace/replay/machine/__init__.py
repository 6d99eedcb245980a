"""Recording a whole machine so that it can be executed again, and doing so."""
