"""The command `offlist audit-model`: exact scans of a pretrained decoder's energy."""
