"""PBS's small languages, as pure functions. Bad text raises a `QfleetError` that names the cause."""
