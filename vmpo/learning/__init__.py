"""The learner's machinery: batches onto a device, the target policy, the update and its schedules."""
