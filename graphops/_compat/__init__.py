"""Running other frameworks' test files. Each subpackage has an `install(config)` for the plugin."""
