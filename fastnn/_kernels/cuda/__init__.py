"""The CUDA back end. Importing this package, or its `arrays`, needs no part of CUDA."""
