package ir

import (
	"fmt"
	"strings"
)

// Mermaid draws the program as a Mermaid flowchart.
func (p *Program) Mermaid() string {
	var out outline
	out.line(0, "flowchart BT")
	for number, view := range p.Views {
		id := func(n Node) string {
			if _, isSource := n.(*Source); isSource {
				return fmt.Sprintf("v%d_source_%s", number, n.Label())
			}
			return fmt.Sprintf("v%d_node_%s", number, n.Label())
		}
		for _, source := range view.Sources {
			out.line(1, `%s[("%s")]`, id(source), mermaidText(headline(source)))
		}
		for _, n := range view.Nodes {
			out.line(1, `%s["%s"]`, id(n), mermaidText(headline(n)))
			for _, side := range Sides(n) {
				keys, _ := side.Gives()
				for _, feed := range side.Feeds {
					out.line(1, `%s -->|"%s"| %s`, id(feed.From), mermaidText(columnList(keys)), id(n))
				}
			}
		}
		out.line(1, `%s --> v%d_target[["%s"]]`, id(view.Target.From), number, mermaidText(view.Name.String()))
	}
	return out.String()
}

// mermaidText writes as character codes whatever Mermaid could read as markup.
func mermaidText(text string) string {
	return joinMap([]rune(text), "", func(r rune) string {
		if strings.ContainsRune("\"#&<>`|%$\\;", r) {
			return fmt.Sprintf("#%d;", r)
		}
		return string(r)
	})
}
