"""The gateway of `tailrace serve --demo`, with a simulator as its upstream. Start with `serving.py`.

It may import all of the gateway, and the simulator.
"""
