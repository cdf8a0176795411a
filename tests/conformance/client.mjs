// Uses a server through a TypeScript client, and prints what it saw. Run it where the clients are installed.
const [url, kind] = process.argv.slice(1);

const { Client, StreamableHTTPClientTransport } =
  kind === "sdk"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const options = kind === "negotiating" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: "test", version: "1" }, options);
const transport = new StreamableHTTPClientTransport(new URL(url));
await client.connect(transport);

const call = (name, args) => client.callTool({ name, arguments: args });
const run = (code) => call("execute_test_code", { code });
const reply = (result) => JSON.parse(result.content[0].text);

const { tools } = await client.listTools();
await run("import PIL.Image; size = 6 * 7");
const drawn = await run("print(size); PIL.Image.new('RGB', (size, size))");
const failed = await run("1 / 0");
const listed = await call("test_list_sessions", {});
const repeated = await call("test_custom_header", { region: "Zürich" });

console.log(
  JSON.stringify({
    era: transport.protocolVersion,
    can_execute: tools.some((tool) => tool.name === "execute_test_code"),
    printed: reply(drawn).stdout.split("\n")[0],
    blocks: drawn.content.map((block) => block.mimeType ?? block.type),
    failure: [Boolean(failed.isError), reply(failed).error],
    lists_its_session: reply(listed).sessions.some((each) => each.session_id === reply(drawn).session_id),
    region: repeated.content[0].text,
  }),
);
await client.close();
