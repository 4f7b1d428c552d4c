"""What every subject builds on: checked images, poses, warping, correlation and compiling."""
