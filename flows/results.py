"""The logger for what a flow achieved. The command line prints its records on stdout, and all others on stderr."""

import logging

results = logging.getLogger(__name__)
