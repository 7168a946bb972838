package ir

// Attachment is a statement of a view file that is installed with the view, and kept across its versions.
type Attachment struct {
	Kind AttachmentKind
	// Name is that of an index or a policy.
	Name string
	// Statement is a pattern for PostgreSQL's format(), as only the server knows what the view is at the time:
	// %1$s is the relation, and the second argument an index's name or the relation's kind.
	Statement string
	// Undo is the pattern that takes the statement back when it leaves the file. An index and a REVOKE need none.
	Undo string
	// SearchPath is where the names in an index or a policy are looked up, without pg_catalog.
	SearchPath []string
}

// AttachmentKind says what an attachment makes.
type AttachmentKind string

// The kinds of attachments. A REVOKE is an AttachedGrant.
const (
	AttachedIndex       AttachmentKind = "index"
	AttachedPolicy      AttachmentKind = "policy"
	AttachedRowSecurity AttachmentKind = "row security"
	AttachedGrant       AttachmentKind = "grant"
	AttachedComment     AttachmentKind = "comment"
)
