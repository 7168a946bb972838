package migrate

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The files in which tools list their migrations.
const (
	drizzleJournal = "meta/_journal.json"
	sqitchPlan     = "sqitch.plan"
)

func (l *listing) drizzleOrder() ([]string, error) {
	var journal struct{ Entries []struct{ Tag string } }
	if err := json.Unmarshal([]byte(l.peek(drizzleJournal)), &journal); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", l.path(drizzleJournal), err)
	}
	var names []string
	for _, entry := range journal.Entries {
		names = append(names, entry.Tag+".sql")
	}
	l.doubt(without(l.scripts, names), "this file is left out, as Drizzle's journal does not list it")
	return names, nil
}

// sqitchLinePattern captures the name of a change, or of a tag with its @.
var sqitchLinePattern = regexp.MustCompile(`(?m)^[ \t]*\+?[ \t]*([^\s%#+-]\S*)`)

// sqitchOrder follows the plan. A change that is reworked later keeps its script under a tag that lies between the two.
func (l *listing) sqitchOrder() []string {
	var lines, names []string
	for _, match := range sqitchLinePattern.FindAllStringSubmatch(l.peek(sqitchPlan), -1) {
		lines = append(lines, match[1])
	}
	for i, change := range lines {
		if strings.HasPrefix(change, "@") {
			continue
		}
		name, later := "deploy/"+change+".sql", lines[i+1:]
		for _, tag := range later[:max(slices.Index(later, change), 0)] {
			if tagged := "deploy/" + change + tag + ".sql"; strings.HasPrefix(tag, "@") && l.has(tagged) {
				name = tagged
			}
		}
		names = append(names, name)
	}
	return names
}

var dependsPattern = regexp.MustCompile(`(?m)^--\s*depends:(.*)`)

// afterDependencies moves each of yoyo's migrations behind those that it names.
func (l *listing) afterDependencies(names []string) []string {
	var ordered []string
	seen := map[string]bool{}
	var visit func(string)
	visit = func(name string) {
		if seen[name] || !slices.Contains(names, name) {
			return
		}
		seen[name] = true
		for _, match := range dependsPattern.FindAllStringSubmatch(l.peek(name), -1) {
			for id := range strings.FieldsSeq(match[1]) {
				visit(id + ".sql")
			}
		}
		ordered = append(ordered, name)
	}
	for _, name := range names {
		visit(name)
	}
	return ordered
}
