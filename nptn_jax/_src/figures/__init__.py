"""Figures: the only use of matplotlib. Import this package late, as that library loads slowly."""
