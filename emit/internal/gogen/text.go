package gogen

import (
	"bytes"
	"go/build/constraint"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/dave/jennifer/jen"
)

// printable escapes what could end a comment, break the compiler or hide from a reader.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\t' || unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// codeComment returns text as the lines of a code block in a doc comment.
func codeComment(text string) []string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		line = printable(strings.TrimRightFunc(line, unicode.IsSpace))
		if constraint.IsPlusBuild("// " + line) {
			// gofmt would make this line the file's build constraint.
			line = "/**/" + line
		}
		lines = append(lines, strings.TrimSuffix("//\t"+line, "\t"))
	}
	return lines
}

// sqlLiteral returns a raw string where the text allows one.
func sqlLiteral(sql string) jen.Code {
	if strconv.CanBackquote(strings.ReplaceAll(sql, "\n", " ")) {
		return jen.Op("`" + sql + "`")
	}
	return jen.Lit(sql)
}

// isJSONName reports whether encoding/json takes name as it stands in a struct tag.
func isJSONName(name string) bool {
	return name != "" && name != "-" && !strings.ContainsFunc(name, func(r rune) bool {
		return !isWordRune(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
}

var importBlock = regexp.MustCompile(`(?m)^import \(\n((?:\t.*\n)+)\)`)

// groupImports puts the standard library first, as goimports does and jennifer does not.
func groupImports(source []byte) []byte {
	at := importBlock.FindSubmatchIndex(source)
	if at == nil {
		return source
	}
	var standard, others []byte
	for line := range bytes.Lines(source[at[2]:at[3]]) {
		if bytes.ContainsRune(line, '.') {
			others = append(others, line...)
		} else {
			standard = append(standard, line...)
		}
	}
	return slices.Concat(source[:at[2]], standard, []byte("\n"), others, source[at[3]:])
}
