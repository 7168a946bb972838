package emit

// Modules lists the core's modules, lowest first.
var Modules = modules

// NextCore returns what Core would if one more version followed, with this migration.
func NextCore(migration string) string { return core(append(migrations[:], migration), 0) }

// Migration returns the statements that make what one version stores.
func Migration(version int) string { return migrations[version-1] }
