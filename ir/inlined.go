package ir

// Inlining lists what a view owes to functions whose bodies were written into it.
type Inlining struct {
	// Functions are those functions. The install checks each against the server's, and replacing one stops the view.
	Functions []InlinedFunction
	// Calls, Types and Views are the other functions, the types and the plain views that their bodies
	// name. PostgreSQL records nothing about a body in quotes, so the audit has to be told.
	Calls        []Signature
	Types, Views []Name
}

// Signature identifies a function.
type Signature struct {
	Name Name
	Args []Name
}

// InlinedFunction is a function as the compiler saw it.
type InlinedFunction struct {
	Signature
	// Definition is what follows the name in its CREATE FUNCTION, to be read under SearchPath.
	Definition string
	SearchPath []string
	// The rest is as any ALTER FUNCTION left it. Settings names the parameters of its
	// SET clauses in lower case, and OwnPath is the value of the one for search_path.
	Strict   bool
	Settings []string
	OwnPath  []string
}
