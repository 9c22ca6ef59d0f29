"""Prints the steady amplitude of x'' + damping x' + x = cos(frequency t), by integrating it."""

import argparse
import math

STEP = 0.005

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--damping", type=float, required=True)
parser.add_argument("--frequency", type=float, required=True)
options = parser.parse_args()

settled = 20 / options.damping  # the start is forgotten by then
period = 2 * math.pi / options.frequency
position = velocity = amplitude = time = 0.0
while time < settled + period:
    force = math.cos(options.frequency * time) - options.damping * velocity - position
    velocity += force * STEP
    position += velocity * STEP
    time += STEP
    if time > settled:
        amplitude = max(amplitude, abs(position))
print(f"{options.damping},{options.frequency},{amplitude:.3f}")
