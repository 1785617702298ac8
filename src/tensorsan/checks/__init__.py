"""Notice a fault, choose the offending operand, and repair it in flight."""
