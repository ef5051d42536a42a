"""What every part may use: the errors, the count of cores, and a throttle for the log."""
