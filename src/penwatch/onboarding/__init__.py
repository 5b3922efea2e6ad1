"""Site onboarding: generate a site file from an archive, and check the whole configuration."""
