"""The names that the plugin's parts share."""

FIXTURE = "kernroof_measure"
# The attribute of a test's report that carries its measurements, also from an xdist worker.
MEASUREMENTS = "kernroof_measurements"
