//! Reads a history of jobs from a CSV file. A bad row is reported and left out.

use std::{collections::HashSet, fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use berth_core::model::Name;
use berth_objects::manifest::{Problem, decode_text};
use berth_sim::replay::Job;
use csv::{ReaderBuilder, StringRecord, Trim};

use super::cells::{self, Moment};
use crate::output::terminal;

const MAX_BYTES: u64 = 256 << 20;
const MAX_PODS_OF_JOB: i32 = 10_000;
const MAX_PODS: usize = 5_000_000;
/// A file with this many bad rows is not a history.
const MAX_PROBLEMS: usize = 100;
const REQUIRED: [&str; 3] = ["job", "submit", "duration"];
const OPTIONAL: [&str; 11] = [
    "pods",
    "gpus",
    "cpu",
    "memory",
    "namespace",
    "queue",
    "priority",
    "model",
    "topology",
    "deadline",
    "grace",
];

pub struct History {
    pub jobs: Vec<Job>,
    /// The first submission, in the file's own seconds. The jobs' times count from it.
    pub origin: f64,
    pub problems: Vec<Problem>,
}

pub fn read(path: &Path) -> Result<History> {
    let file = path.display().to_string();
    let read_text = || {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        let mut text = String::new();
        decode_text(source).take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "larger than the limit of {} MiB", MAX_BYTES >> 20);
        Ok(text)
    };
    read_text().and_then(|text| parse(&file, &text)).with_context(|| file.clone())
}

fn parse(file: &str, text: &str) -> Result<History> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let header = Header::find(&text)?;
    header.check(file)?;
    let (mut rows, mut names, mut problems, mut pods) =
        (Vec::<(Moment, Job)>::new(), HashSet::new(), Vec::new(), 0);
    for (line, record) in records(&text, header.delimiter).skip(1) {
        let row = Row { header: &header, record: &record }.job().and_then(|(moment, job)| {
            if rows.first().is_some_and(|(first, _)| first.is_date != moment.is_date) {
                return Err("column submit: dates and plain seconds cannot be mixed".into());
            }
            match names.insert(job.name.clone()) {
                true => Ok((moment, job)),
                false => Err(format!("column job: an earlier row is named {:?} too", job.name)),
            }
        });
        match row {
            Ok(row) => {
                pods += row.1.pods;
                rows.push(row);
            }
            Err(message) => {
                problems.push(Problem { file: file.into(), line: Some(line), object: None, message })
            }
        }
        ensure!(pods <= MAX_PODS, "line {line}: the jobs have more than the limit of {MAX_PODS} pods");
        if problems.len() == MAX_PROBLEMS {
            problems.iter().for_each(terminal::complain);
            bail!("gave up after {MAX_PROBLEMS} bad rows");
        }
    }
    let origin = rows.iter().map(|(moment, _)| moment.seconds).reduce(f64::min).unwrap_or(0.0);
    let since_origin =
        |moment: Moment| Duration::from_millis(((moment.seconds - origin) * 1000.0).round() as u64);
    let jobs = rows.into_iter().map(|(moment, job)| Job { submit: since_origin(moment), ..job }).collect();
    Ok(History { jobs, origin, problems })
}

/// The rows that are not blank, each with the line that it starts on. Excel's first line `sep=;` counts as blank.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u32, StringRecord)> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    // The text is valid UTF-8 in memory, and rows may have any length, so reading cannot fail.
    reader.into_records().flatten().filter_map(|record| {
        let position = record.position()?;
        let blank_lines =
            text.as_bytes().get(position.byte() as usize..)?.iter().take_while(|&&byte| byte == b'\n');
        let line = (position.line() + blank_lines.count() as u64) as u32;
        let is_blank = record.iter().all(str::is_empty) || (line == 1 && record[0].starts_with("sep="));
        (!is_blank).then_some((line, record))
    })
}

struct Header {
    delimiter: u8,
    /// In lower case.
    columns: Vec<String>,
}

impl Header {
    /// The delimiter is the one with which the first row has the most known columns.
    fn find(text: &str) -> Result<Self> {
        let headers = b"|\t;,".iter().filter_map(|&delimiter| {
            let (_, record) = records(text, delimiter).next()?;
            Some(Self { delimiter, columns: record.iter().map(str::to_lowercase).collect() })
        });
        let best =
            headers.max_by_key(|header| header.columns.iter().filter(|column| is_known(column)).count());
        best.context("empty; expected a first row with the columns job, submit and duration")
    }

    fn check(&self, file: &str) -> Result<()> {
        let shown = |column: &String| format!("{:?}", column.chars().take(40).collect::<String>());
        for name in REQUIRED.iter().chain(&OPTIONAL) {
            let times = self.columns.iter().filter(|column| column == name).count();
            ensure!(times <= 1, "the first row has the column {name} twice");
            if times == 0 && REQUIRED.contains(name) {
                let found = terminal::list(self.columns.iter().take(12).map(shown), self.columns.len());
                bail!("the first row lacks the column {name}; it has {found}");
            }
        }
        let unknown: Vec<_> =
            self.columns.iter().filter(|column| !column.is_empty() && !is_known(column)).collect();
        if !unknown.is_empty() {
            let (unknown, known) = (
                terminal::list(unknown.iter().copied().take(12).map(shown), unknown.len()),
                OPTIONAL.join(", "),
            );
            terminal::warn(&format_args!(
                "{file}: the columns {unknown} are not read; the optional ones are {known}"
            ));
        }
        Ok(())
    }
}

fn is_known(column: &str) -> bool {
    REQUIRED.contains(&column) || OPTIONAL.contains(&column)
}

struct Row<'a> {
    header: &'a Header,
    record: &'a StringRecord,
}

impl Row<'_> {
    /// The job's own `submit` is left for the caller to fill in.
    fn job(&self) -> Result<(Moment, Job), String> {
        let columns = self.header.columns.len();
        if self.record.iter().skip(columns).any(|cell| !cell.is_empty()) {
            return Err(format!("column {}: the first row has only {columns} columns", columns + 1));
        }
        if let Some(position) = self.record.iter().position(|cell| cell.contains('\n'))
            && let Some(column) = self.header.columns.get(position).filter(|column| is_known(column))
        {
            return Err(format!("column {column}: runs over several lines; is a quotation mark missing?"));
        }
        let required = |column: &str| format!("column {column}: expected a value");
        let name = |column| self.text(column).map(Name::from);
        let job = Job {
            name: self.text("job").ok_or_else(|| required("job"))?.into(),
            submit: Duration::ZERO,
            duration: self.number("duration", cells::duration)?.ok_or_else(|| required("duration"))?,
            pods: self.number("pods", |text| cells::whole(text, 1, MAX_PODS_OF_JOB))?.unwrap_or(1) as usize,
            gpus: self.number("gpus", |text| cells::whole(text, 0, 1024))?.unwrap_or(0) as u32,
            cpu: self.number("cpu", cells::quantity)?.unwrap_or_default(),
            memory: self.number("memory", cells::quantity)?.unwrap_or_default(),
            namespace: name("namespace"),
            queue: name("queue"),
            priority: self.number("priority", |text| cells::whole(text, i32::MIN, i32::MAX))?.unwrap_or(0),
            model: name("model"),
            topology: name("topology"),
            deadline: self.number("deadline", cells::duration)?,
            grace: self.number("grace", cells::duration)?.unwrap_or_default(),
        };
        Ok((self.number("submit", cells::moment)?.ok_or_else(|| required("submit"))?, job))
    }

    fn text(&self, column: &str) -> Option<&str> {
        self.record
            .get(self.header.columns.iter().position(|name| name == column)?)
            .filter(|text| !text.is_empty())
    }

    /// Spreadsheets put semicolons between cells where the comma is the decimal point.
    fn number<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let parse = |text: &str| {
            if self.header.delimiter == b';' { parse(&text.replace(',', ".")) } else { parse(text) }
        };
        self.text(column).map(parse).transpose().map_err(|problem| format!("column {column}: {problem}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(text: &str) -> Vec<Job> {
        let history = parse("jobs.csv", text).unwrap();
        assert_eq!(history.problems, []);
        history.jobs
    }

    #[test]
    fn files_as_they_are_really_saved_give_the_same_jobs() {
        let clean = jobs("job,submit,duration,cpu\na,10,60,0.5\nb,70,5400,2\n");
        assert_eq!((clean[1].submit.as_secs(), clean[0].cpu.millis()), (60, 500));
        for text in [
            "Job,Submit,Duration,CPU\r\n\"a\", 10 ,60,500m\r\n,,,\r\n\r\nb,70,1h30m,2,\r\n",
            "sep=;\njob;submit;duration;cpu\na;10;60,0;0,5\nb;70;5400;2",
            "job|submit|duration|cpu|\na|2026-03-01T09:00:00|00:01:00|0.5|\nb|2026-03-01T09:01:00|01:30:00|2|\n",
            "\ncpu\tjob\tduration\tsubmit\r0.5\ta\t60\t10\r2\tb\t5400\t70\r",
        ] {
            assert_eq!(jobs(text), clean, "{text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_line_and_column_and_the_rest_are_kept() {
        let text = "job,submit,duration,gpus\r\na,0,9,1\r\n\r\nb,0,9,0.5\r\na,0,9,1\r\nc,2026-03-01,9,1\r\nd,0\r\ne,0,9,1,x\r\nf,0,9";
        let history = parse("jobs.csv", text).unwrap();
        assert_eq!(Vec::from_iter(history.jobs.iter().map(|job| &job.name)), ["a", "f"]);
        assert_eq!(
            Vec::from_iter(history.problems.iter().map(Problem::to_string)),
            [
                "jobs.csv:4: column gpus: expected a whole number from 0 to 1024, found \"0.5\"",
                "jobs.csv:5: column job: an earlier row is named \"a\" too",
                "jobs.csv:6: column submit: dates and plain seconds cannot be mixed",
                "jobs.csv:7: column duration: expected a value",
                "jobs.csv:8: column 5: the first row has only 4 columns",
            ]
        );
    }

    #[test]
    fn a_missing_column_is_named() {
        let error = parse("jobs.csv", "job,start,duration\n").err().unwrap().to_string();
        assert_eq!(error, "the first row lacks the column submit; it has \"job\", \"start\", \"duration\"");
    }
}
