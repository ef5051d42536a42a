"""The first stage's data: what an arm is, building an index, and the back ends that search it."""
