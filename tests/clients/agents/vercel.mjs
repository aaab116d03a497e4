// A program on the Vercel AI SDK, which knows nothing of Headway. Its argument is the provider's name.
import { createRequire } from "node:module";

const require = createRequire(import.meta.url); // Unlike `import`, this looks in NODE_PATH.
const name = process.argv[2];
const model = require(`@ai-sdk/${name}`)[name](name === "openai" ? "gpt-4o" : "claude-sonnet-4-5");
const { text } = await require("ai").generateText({ model, prompt: "Name this chat.", maxRetries: 0 });
console.log(text);
