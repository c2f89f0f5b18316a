"""The scikit-learn faces: parameters, validation and fitted attributes."""
