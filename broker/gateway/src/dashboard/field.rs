//! A form's fields, each with its label, its hint and what is wrong with it.

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::Page;
use super::widgets::sentence;
use crate::web::Problem;

#[derive(Default)]
pub struct Field<'a> {
    /// Also its id in the page.
    pub name: &'a str,
    pub label: &'a str,
    pub hint: &'a str,
    pub value: &'a str,
    pub placeholder: Option<&'a str>,
    pub autocomplete: Option<&'a str>,
    pub required: bool,
    pub autofocus: bool,
    pub error: Option<&'a str>,
}

/// What `problem` says, if it is about the field `name`.
pub fn error_in<'a>(problem: Option<&'a Problem>, name: &str) -> Option<&'a str> {
    let problem = problem.filter(|problem| problem.field == Some(name))?;
    Some(&problem.text)
}

pub fn error_text(id: &str, error: &str) -> Markup {
    html! { p.error id=(id) role="alert" { (sentence(error)) } }
}

/// Answers a problem with one field by the `form` again, and passes any other on.
pub async fn show_again(problem: &Problem, form: impl Future<Output = Page>) -> Page {
    if problem.field.is_none() {
        return Err(problem.clone());
    }
    let form: Response = form.await?;
    Ok((problem.status, form).into_response())
}

impl<'a> Field<'a> {
    pub fn new(name: &'a str, label: &'a str, problem: Option<&'a Problem>) -> Self {
        Self {
            name,
            label,
            error: error_in(problem, name),
            ..Self::default()
        }
    }

    fn note_id(&self, kind: &str) -> String {
        format!("{}-{kind}", self.name)
    }

    fn described_by(&self) -> Option<String> {
        match (self.error, self.hint) {
            (Some(_), _) => Some(self.note_id("error")),
            (None, "") => None,
            (None, _) => Some(self.note_id("hint")),
        }
    }

    fn invalid(&self) -> Option<&str> {
        self.error.map(|_| "true")
    }

    fn has_focus(&self) -> bool {
        self.autofocus || self.error.is_some()
    }

    fn around(&self, control: Markup) -> Markup {
        html! {
            div.field {
                label for=(self.name) { (self.label) }
                @if !self.hint.is_empty() { small id=(self.note_id("hint")) { (self.hint) } }
                (control)
                @if let Some(error) = self.error { (error_text(&self.note_id("error"), error)) }
            }
        }
    }

    /// `kind` is the input's type.
    pub fn input(&self, kind: &str) -> Markup {
        self.around(html! {
            input type=(kind) id=(self.name) name=(self.name) value=(self.value)
                placeholder=[self.placeholder] autocomplete=[self.autocomplete] autocapitalize="none"
                required[self.required] autofocus[self.has_focus()]
                aria-invalid=[self.invalid()] aria-describedby=[self.described_by()];
        })
    }

    pub fn textarea(&self, rows: usize) -> Markup {
        self.around(html! {
            textarea id=(self.name) name=(self.name) rows=(rows) placeholder=[self.placeholder]
                spellcheck="false" autocapitalize="none" required[self.required] autofocus[self.has_focus()]
                aria-invalid=[self.invalid()] aria-describedby=[self.described_by()] {
                // A browser drops the first line break, which must not be the value's own.
                "\n" (self.value)
            }
        })
    }

    /// Each option is a value and its text.
    pub fn select<T: AsRef<str>>(&self, options: impl IntoIterator<Item = (T, T)>) -> Markup {
        self.around(html! {
            select id=(self.name) name=(self.name) required[self.required] autofocus[self.has_focus()]
                aria-invalid=[self.invalid()] aria-describedby=[self.described_by()] {
                @for (value, text) in options {
                    option value=(value.as_ref()) selected[value.as_ref() == self.value] { (text.as_ref()) }
                }
            }
        })
    }
}
