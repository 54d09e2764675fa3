"""Ray as the host of the roles. Nothing else in vmpo imports it."""
