package runtime

// View identifies one compiled view. The generated package declares one for
// each of its views, and lists them in All.
type View struct {
	// Name is the view's schema-qualified name, as SQL.
	Name string
	// Fingerprint identifies the SQL that maintains the view. The runtime
	// refuses a view that was installed with another.
	Fingerprint string
	// InstallSQL is the whole install.sql of the view's package.
	InstallSQL string
}

// String returns the view's name.
func (v View) String() string { return v.Name }
