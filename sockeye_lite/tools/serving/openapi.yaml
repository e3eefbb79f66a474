openapi: 3.1.0
info:
  title: sockeye-lite
  description: Translates text. The routes /translate, /suggest, /languages and /health follow LibreTranslate's API.
paths:
  /translate:
    post:
      summary: Translates a text, or a list of texts.
      requestBody:
        required: true
        content:
          application/json: &query
            schema: {$ref: "#/components/schemas/Query"}
          application/x-www-form-urlencoded: *query
          multipart/form-data: *query
      responses: &translated
        "200":
          description: The translation. If q is a list, each value is a list with one item for each text.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        "400":
          description: A parameter is missing or wrong, or no model has these languages.
          content: &error
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        "403": {description: The API key is missing or wrong., content: *error}
        "408": {description: The request arrived too slowly., content: *error}
        "413": {description: The request or one of its lines is too large., content: *error}
        "429": {description: The queue is full. Try again shortly., content: *error}
        "500": {description: The translation failed., content: *error}
        "529": {description: Weblate gets this in place of 429., content: *error}
    get:
      summary: Does the same, with the parameters in the URL.
      parameters:
        - {name: query, in: query, required: true, explode: true, schema: {$ref: "#/components/schemas/Query"}}
      responses: *translated
  /suggest:
    post:
      summary: Saves the right translation of a text, which the server gives from then on.
      requestBody:
        required: true
        content:
          application/json: &suggestion
            schema: {$ref: "#/components/schemas/Suggestion"}
          application/x-www-form-urlencoded: *suggestion
          multipart/form-data: *suggestion
      responses:
        "200":
          description: The pair is on the disk.
          content:
            application/json:
              schema: {type: object, required: [success], properties: {success: {const: true}}}
        "400": {description: "A parameter is missing or wrong, or no model has these languages.", content: *error}
        "403": {description: "The server takes no suggestions, or the API key is wrong.", content: *error}
        "413": {description: The request or one of its texts is too large., content: *error}
        "500": {description: The pair could not be saved., content: *error}
  /languages:
    get:
      summary: Lists the languages, each with those that it can be translated into.
      responses:
        "200":
          description: The languages.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Language"}}
  /health:
    get:
      summary: Answers once the models are loaded.
      responses:
        "200":
          description: The server is ready.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
  /metrics:
    get:
      summary: Gives counts and timings to Prometheus.
      responses:
        "200": {description: The metrics., content: {text/plain: {}}}
components:
  schemas:
    Query:
      type: object
      required: [q, source, target]
      properties:
        q:
          description: The text, or a list of texts.
          oneOf: [{type: string, minLength: 1}, {type: array, minItems: 1, items: {type: string}}]
        source: {type: string, description: A language code. With auto the target alone chooses the model.}
        target: {type: string, description: A language code.}
        format: {enum: [text, html], default: text}
        alternatives: {type: integer, default: 0, description: The most other translations to give.}
        api_key: {type: string, description: Needed only if the server has keys.}
    Suggestion:
      type: object
      required: [q, s, source, target, api_key]
      properties:
        q: {type: string, description: The text.}
        s: {type: string, description: Its right translation.}
        source: {type: string}
        target: {type: string}
        api_key: {type: string}
    Answer:
      type: object
      required: [translatedText]
      properties:
        translatedText:
          oneOf: [{type: string}, &texts {type: array, items: {type: string}}]
        origin:
          description: Whether the translation is approved, was guided by a near match, or is the model's alone.
          oneOf: [&origin {enum: [memory, guided, model]}, {type: array, items: *origin}]
        match:
          description: How near the match in the memory is, or null.
          oneOf: [&share {type: [number, "null"], minimum: 0, maximum: 1}, {type: array, items: *share}]
        confidence:
          description: That of the text's weakest line, or null if the model is not calibrated.
          oneOf: [*share, {type: array, items: *share}]
        alternatives:
          description: Present if they were asked for.
          anyOf: [*texts, {type: array, items: *texts}]
        unreadable:
          description: The words that the model cannot read, and that got no answer. Present if there are any.
          anyOf: [*texts, {type: array, items: *texts}]
        warning:
          description: Why Weblate's test of English to German got an empty translation.
          type: string
        detectedLanguage:
          description: The chosen model's source language. Present if source is auto.
          oneOf:
            - &detected {type: object, properties: {language: {type: string}, confidence: {type: number}}}
            - {type: array, items: *detected}
    Language:
      type: object
      required: [code, name, targets]
      properties: {code: {type: string}, name: {type: string}, targets: *texts}
    Error:
      type: object
      required: [error]
      properties: {error: {type: string}}
