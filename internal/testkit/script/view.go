package script

import "regexp"

// View is a CREATE VIEW statement taken apart.
type View struct {
	// Name is the view's name as written.
	Name string
	// Query returns the view's rows under the view's column names.
	Query string
	// Settings holds the SET statements that came before it, as SET LOCAL.
	Settings string
}

var (
	createView = regexp.MustCompile(`(?is)^CREATE\s+(?:OR\s+REPLACE\s+)?(?:MATERIALIZED\s+)?VIEW\s+(?:IF\s+NOT\s+EXISTS\s+)?` +
		`((?:"[^"]*"|[^\s("])+)\s*(\((?:"[^"]*"|[^)"])*\))?\s*(?:WITH\s*\([^)]*\)\s*)?AS\b(.*?)(?:\bWITH\s+(?:NO\s+)?DATA)?$`)
	set = regexp.MustCompile(`(?is)^SET\s+(?:SESSION\s+|LOCAL\s+)?(.*)$`)
)

// Views lists the views that a script creates. It shares nothing with the compiler, whose output they are used to judge.
func Views(text string) []View {
	var views []View
	var settings string
	for _, statement := range Split(text) {
		if match := set.FindStringSubmatch(statement.SQL); match != nil {
			settings += "SET LOCAL " + match[1] + "\n;"
		} else if match := createView.FindStringSubmatch(statement.SQL); match != nil {
			query := "SELECT * FROM (" + match[3] + "\n) AS query " + match[2]
			views = append(views, View{Name: match[1], Query: query, Settings: settings})
		}
	}
	return views
}
