package migrate

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	// undoNamePattern matches the names that leave no doubt: 1_a.down.sql, down.sql, and Postgrator's 1.undo.a.sql.
	undoNamePattern = regexp.MustCompile(`(?i)(^|\.)(down|rollback|undo)\.sql$|^[0-9]+\.undo\.`)
	// undoWordPattern also matches 1_drill_down.sql, so it needs a twin that goes up.
	undoWordPattern = regexp.MustCompile(`(?i)^(.*)([_.-])(?:down|downgrade|rollback|undo|revert)([_.-].*)$`)
	undoDirPattern  = regexp.MustCompile(`(?i)^(downs?|downgrades?|rollbacks?|undo|reverts?)$`)
)

// undoes reports whether a SQL file takes a migration back.
func (l *listing) undoes(name string) bool {
	dir, base := path.Split(name)
	if undoNamePattern.MatchString(base) || slices.ContainsFunc(strings.Split(dir, "/"), undoDirPattern.MatchString) {
		return true
	}
	parts := undoWordPattern.FindStringSubmatch(base)
	if parts == nil {
		return false
	}
	before, separator, after := dir+parts[1], parts[2], parts[3]
	return l.has(before+after) || slices.ContainsFunc([]string{"up", "UP", "Up", "upgrade", "do", "apply", "deploy"}, func(word string) bool {
		return l.has(before + separator + word + after)
	})
}
