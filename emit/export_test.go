package emit

// CoreVersion is the version that Core installs.
const CoreVersion = coreVersion

// NextCore returns what Core would if one more version followed, with this migration.
func NextCore(migration string) string { return core(append(migrations[:], migration)) }
