"""Border tracking in echo (Leung et al., 2011), a file a step."""
