package migration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
)

// breakpoint is where Drizzle cuts a migration into queries.
const breakpoint = "--> statement-breakpoint"

// drizzle is a folder whose journal lists its migrations. A migration needs no snapshot:
// drizzle-kit compares with the newest one, and ours change nothing that it describes.
type drizzle struct {
	dir string
	// text is the journal as it was read, or nil.
	text    []byte
	journal journal
}

type journal struct {
	Version string         `json:"version"`
	Dialect string         `json:"dialect"`
	Entries []journalEntry `json:"entries"`
}

type journalEntry struct {
	Index       int    `json:"idx"`
	Version     string `json:"version,omitempty"`
	When        int64  `json:"when"`
	Tag         string `json:"tag"`
	Breakpoints bool   `json:"breakpoints"`
}

func openDrizzle(dir string) (layout, error) {
	d := drizzle{dir: dir, journal: journal{Version: "7", Dialect: "postgresql"}}
	var err error
	if d.text, err = os.ReadFile(d.journalPath()); errors.Is(err, fs.ErrNotExist) {
		// From version 1 on, Drizzle has a folder for each migration and no journal.
		folders, err := nested(func(s script) map[string]string { return map[string]string{nestedFile: withBreakpoints(s.up)} })(dir)
		if err != nil || len(folders.entries()) > 0 {
			return folders, err
		}
		return d, nil
	}
	if err == nil {
		err = json.Unmarshal(d.text, &d.journal)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", d.journalPath(), err)
	}
	return d, nil
}

func (d drizzle) journalPath() string { return filepath.Join(d.dir, "meta", "_journal.json") }

func (d drizzle) entries() []entry {
	var found []entry
	for _, e := range d.journal.Entries {
		found = append(found, entry{versionedName.FindString(e.Tag), filepath.Join(d.dir, e.Tag+".sql")})
	}
	return found
}

func (d drizzle) add(versions []string, scripts []script, now time.Time) ([]output.Change, error) {
	var changes []output.Change
	for i, s := range scripts {
		next := journalEntry{Version: d.journal.Version, When: now.UnixMilli(), Tag: versions[i] + "_" + s.title, Breakpoints: true}
		// Drizzle skips a migration whose time is not after that of the last one that it ran.
		for _, earlier := range d.journal.Entries {
			next.Index, next.When = max(next.Index, earlier.Index+1), max(next.When, earlier.When+1)
		}
		d.journal.Entries = append(d.journal.Entries, next)
		changes = append(changes, output.Change{Path: filepath.Join(d.dir, next.Tag+".sql"), New: []byte(withBreakpoints(s.up))})
	}
	text, err := json.MarshalIndent(d.journal, "", "  ")
	return append(changes, output.Change{Path: d.journalPath(), Old: d.text, New: text}), err
}

// withBreakpoints is for the drivers that take one statement at a time.
func withBreakpoints(sql statements) string { return strings.Join(sql, breakpoint+"\n") }
