"""Tracking by detection: search each frame, filter the detections, and smooth them into tracks."""
