AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: An example Lambda function that Kinesis pushes one Wadi topic to

Parameters:
  Topic:
    Description: The topic to receive. Its fanout setting must be on.
    Type: String
  StreamArn:
    Description: The Wadi stack's StreamArn output.
    Type: String
  FetchUrl:
    Description: The Wadi stack's FetchUrl output. A record too big for Kinesis is fetched from there.
    Type: String
  ReaderPolicyArn:
    Description: The Wadi stack's ReaderPolicyArn output.
    Type: String
  SubscriberPolicyArn:
    Description: The Wadi stack's SubscriberPolicyArn output.
    Type: String
  ConsumerArn:
    Description: A registered consumer that nothing else reads through. Without one, this stack registers its own.
    Type: String
    Default: ""

Conditions:
  RegistersConsumer: !Equals [!Ref ConsumerArn, ""]

Resources:
  Consumer:
    Type: AWS::Kinesis::StreamConsumer
    Condition: RegistersConsumer
    Properties:
      StreamARN: !Ref StreamArn
      ConsumerName: !Ref AWS::StackName

  SubscriberFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: subscriber}}
    Properties:
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [x86_64]
      MemorySize: 256
      Timeout: 90
      Environment:
        Variables:
          WADI_TOPIC: !Ref Topic
          WADI_URL: !Ref FetchUrl
      Policies:
        - !Ref ReaderPolicyArn
        - !Ref SubscriberPolicyArn
      Events:
        Pushed:
          Type: Kinesis
          Properties:
            # A consumer's ARN, where a stream's would go, makes Lambda subscribe and not poll.
            Stream: !If [RegistersConsumer, !Ref Consumer, !Ref ConsumerArn]
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            FunctionResponseTypes: [ReportBatchItemFailures]

Outputs:
  FunctionName:
    Value: !Ref SubscriberFunction
