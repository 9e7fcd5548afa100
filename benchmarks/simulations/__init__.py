"""Whole simulations beside pystencils and lbmpy."""
