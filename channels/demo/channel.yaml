recipes: recipes/*
pins: pins.yaml
platforms: [linux-64]
upstream: [conda-forge]
publish: published
page: true
