"""Decides what to specialize: from a Spec to a Plan."""
