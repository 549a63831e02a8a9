"""Where wheels and images come from: the site's settings, package indexes and registries."""
