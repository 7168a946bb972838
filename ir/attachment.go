package ir

// Attachment is a statement of a view file that is installed with the view, and kept across its versions.
type Attachment struct {
	SQL string
}
