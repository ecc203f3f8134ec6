"""The converters. Importing a module enters its own in the table."""

from ....base.discovery import import_all

import_all(__name__)
