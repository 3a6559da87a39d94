//! PMI-2, which an MPICH that was built for srun speaks: `key=value;` fields after their length.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use super::store::Store;

const LENGTH_DIGITS: usize = 6;
/// It stands for a doubled semicolon, which is one inside a value. No C string has it.
const ESCAPED: &str = "\0";

pub fn serve(
    store: &Store,
    rank: usize,
    mut input: impl Read,
    mut output: impl Write,
) -> io::Result<()> {
    loop {
        let length = io::read_to_string(input.by_ref().take(LENGTH_DIGITS as u64))?;
        let length = length.trim().parse().map_err(io::Error::other)?;
        let command = io::read_to_string(input.by_ref().take(length))?.replace(";;", ESCAPED);
        let fields = HashMap::from_iter(command.split(';').filter_map(|it| it.split_once('=')));
        let (Some(name), Some(answer)) = (fields.get("cmd"), answer(store, rank, &fields)) else {
            return Ok(());
        };
        let thread = fields.get("thrid").map(|id| format!("thrid={id};"));
        let thread = thread.unwrap_or_default();
        let reply = format!("cmd={name}-response;{thread}{answer}rc=0;").replace(ESCAPED, ";;");
        output.write_all(format!("{:<LENGTH_DIGITS$}{reply}", reply.len()).as_bytes())?;
    }
}

fn answer(store: &Store, rank: usize, fields: &HashMap<&str, &str>) -> Option<String> {
    let field = |name| fields.get(name).copied();
    let of_node = || Some(format!("node {} {}", rank % store.nodes, field("key")?));
    let found = |value: Option<String>| {
        value.map_or("found=FALSE;".into(), |it| {
            format!("found=TRUE;value={it};")
        })
    };
    Some(match field("cmd")? {
        "fullinit" => format!(
            "pmi-version=2;pmi-subversion=0;rank={rank};size={};appnum=0;\
             debugged=FALSE;pmiverbose=FALSE;",
            store.size
        ),
        "job-getid" => format!("jobid={};", store.job_name),
        "kvs-put" => {
            store.put(field("key")?, field("value")?);
            String::new()
        }
        "info-putnodeattr" => {
            store.put(&of_node()?, field("value")?);
            String::new()
        }
        "kvs-fence" => {
            store.barrier.wait();
            String::new()
        }
        "kvs-get" | "info-getjobattr" => found(store.get(field("key")?)),
        "info-getnodeattr" if field("wait") == Some("TRUE") => {
            found(store.await_value(&of_node()?))
        }
        "info-getnodeattr" => found(store.get(&of_node()?)),
        _ => return None,
    })
}
