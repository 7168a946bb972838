package migrate

import (
	"path/filepath"
	"regexp"
	"strings"
)

// markers are the comment lines by which a tool divides a file into parts that go up and down.
type markers struct {
	up, down *regexp.Regexp
	// needsUp is set where the down line alone could be an ordinary comment.
	needsUp bool
	// skipsPreamble is set where what stands before the first up line is not SQL.
	skipsPreamble bool
}

func linePattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(?:` + pattern + `)`)
}

// tools has the least mistakable first.
var tools = []markers{
	// goose, sql-migrate, dbmate and tern
	{
		up:   linePattern(`--\s*(\+goose\s+|\+migrate\s+|migrate:)up\b`),
		down: linePattern(`--\s*((\+goose\s+|\+migrate\s+|migrate:)down\b|-- create above / drop below ----)`),
	},
	// Play's evolutions
	{up: linePattern(`(#|--).*!Ups`), down: linePattern(`(#|--).*!Downs`), needsUp: true, skipsPreamble: true},
	// MyBatis
	{up: linePattern(`--\s*//\s*@DO\b`), down: linePattern(`--\s*//\s*@UNDO\b`)},
	// Atlas's archives
	{up: linePattern(`-- migration\.sql --$`), down: linePattern(`-- (down|checks(/\S+)?)\.sql --$`), needsUp: true},
	// node-pg-migrate
	{up: linePattern(`--[\s-]*up\s+migration`), down: linePattern(`--[\s-]*down\s+migration`), needsUp: true},
}

// bare are the markers of several small runners. A query about votes may well have such
// comments, so they count only in a numbered file, and where the up line precedes all SQL.
var bare = markers{up: linePattern(`--[\s-]*up$`), down: linePattern(`--[\s-]*down$`)}

// separatorPattern matches what goose, sql-migrate, Drizzle, Migratus and Liquibase put between statements.
var separatorPattern = linePattern(`--\s*(\+goose|\+migrate)\s+statement(begin|end)\b|--> statement-breakpoint|--\s?;;$|--\s?changeset\s+\S+:\S`)

func isComment(line string) bool {
	return strings.HasPrefix(line, "--") || strings.HasPrefix(line, "#")
}

func comments(text string) []string {
	var found []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); isComment(line) {
			found = append(found, line)
		}
	}
	return found
}

// markersOf returns those of the tool that wrote a file, or nil.
func markersOf(name, text string) *markers {
	lines := comments(text)
	for i, tool := range tools {
		for _, line := range lines {
			if tool.up.MatchString(line) || (!tool.needsUp && tool.down.MatchString(line)) {
				return &tools[i]
			}
		}
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !isComment(line) {
			break
		} else if bare.up.MatchString(line) && version(filepath.Base(name)) != "" {
			return &bare
		}
	}
	return nil
}

// hasLoneDownMarker reports whether SQL follows a down line that Up does not obey.
func hasLoneDownMarker(name, text string) bool {
	down, below := tools[len(tools)-1].down, false
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case isComment(line):
			below = below || down.MatchString(line) || bare.down.MatchString(line)
		case below && line != "":
			return markersOf(name, text) == nil
		}
	}
	return false
}
