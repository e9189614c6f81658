package jobs

// CellOutput is what a stateful job gives besides its value and figures.
type CellOutput struct {
	// ValueFormats has the other forms of the last expression, such as a table's HTML.
	ValueFormats Display `json:"value_formats,omitempty"`
	// Displays has an entry for each call of display, except for PNG images, which go in Figures.
	Displays []Display `json:"displays,omitempty"`
	// Exception is what ended the cell, if anything did.
	Exception *Exception `json:"exception,omitempty"`
	// ExecutionCount numbers the cells that the interpreter has run, from 1.
	ExecutionCount int `json:"execution_count,omitempty"`
}

// Display is one object in several forms, by media type. PNG and JPEG are in base64.
type Display map[string]string

// Exception is a Python exception.
type Exception struct {
	// Name is the exception's class name, and Value its message.
	Name  string `json:"name"`
	Value string `json:"value"`
	// Traceback is also at the end of stderr.
	Traceback string `json:"traceback"`
}
