//! Drives the scheduler as a worker does, against a simple model.
