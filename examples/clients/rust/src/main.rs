use postgres::{Client, NoTls};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut client = Client::connect(&std::env::var("DATABASE_URL")?, NoTls)?;
    let (account, total) = ("acme", 2400);

    let mut transaction = client.transaction()?;
    let insert = "INSERT INTO orders (account, total) VALUES ($1, $2) RETURNING id";
    let id: i32 = transaction.query_one(insert, &[&account, &total])?.get(0);
    let data = json!({"id": id, "account": account, "total": total}).to_string();
    let send = "SELECT hookline.send($1, 'order.paid', $2, subject => $3)";
    let message_id: String = transaction.query_one(send, &[&account, &data, &format!("order:{id}")])?.get(0);
    transaction.commit()?;

    println!("{message_id}");
    Ok(())
}
