"""Files that keep their structure: segments out, translations in."""
