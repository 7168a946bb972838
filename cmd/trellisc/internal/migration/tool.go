package migration

import (
	"fmt"
	"regexp"
	"strings"
)

// Tool is a migration tool's way to name and fence its files.
type Tool struct {
	name string
	// upSuffix ends the file that migrates up. Without a downSuffix that file also migrates down.
	upSuffix, downSuffix string
	// The three parts of the fence around the up and the down SQL.
	open, between, close string
	// directive matches a line that the tool would obey, wherever it stands.
	directive *regexp.Regexp
	// first is the version of the first migration in a folder; empty for a timestamp.
	first string
}

var tools = []Tool{
	{
		name: "goose", upSuffix: ".sql", first: "00001",
		open:      "-- +goose Up\n-- +goose StatementBegin\n",
		between:   "-- +goose StatementEnd\n\n-- +goose Down\n-- +goose StatementBegin\n",
		close:     "-- +goose StatementEnd\n",
		directive: regexp.MustCompile(`(?m)^\s*--.*\+goose.*`),
	},
	{name: "golang-migrate", upSuffix: ".up.sql", downSuffix: ".down.sql", first: "000001"},
	{
		name: "dbmate", upSuffix: ".sql",
		open: "-- migrate:up\n", between: "\n-- migrate:down\n",
		directive: regexp.MustCompile(`(?m)^--\s*migrate:(up|down).*`),
	},
}

// Names lists the tools that ToolNamed knows.
func Names() []string {
	var names []string
	for _, tool := range tools {
		names = append(names, tool.name)
	}
	return names
}

// ToolNamed returns the tool of that name.
func ToolNamed(name string) (Tool, error) {
	for _, tool := range tools {
		if tool.name == name {
			return tool, nil
		}
	}
	return Tool{}, fmt.Errorf("unknown migration tool %q: choose one of %s", name, strings.Join(Names(), ", "))
}

// files returns the texts of a migration by suffix.
func (t Tool) files(preamble, up, down string) (map[string]string, error) {
	if t.downSuffix != "" {
		return map[string]string{t.upSuffix: preamble + up, t.downSuffix: down}, nil
	}
	if line := t.directive.FindString(up + down); line != "" {
		return nil, fmt.Errorf("%s would take the line %q of a view for its own; reword it", t.name, strings.TrimSpace(line))
	}
	return map[string]string{t.upSuffix: preamble + t.open + up + t.between + down + t.close}, nil
}

// upPart cuts text, which starts within the up part of a file, at that part's end.
func (t Tool) upPart(text string) string {
	if t.directive != nil {
		if at := t.directive.FindStringIndex(text); at != nil {
			return text[:at[0]]
		}
	}
	return text
}
