"""Code that is not specific to the study: errors, logging, files, schemas, devices and kernels."""
