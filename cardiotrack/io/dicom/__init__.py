"""DICOM: cine MR as planes that are sorted into slices, and ultrasound loops and volumes."""
