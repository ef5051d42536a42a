"""Pure decisions: fusion, planning, order and the cut. No clock, no tensors, no I/O."""
